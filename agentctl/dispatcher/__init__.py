"""The dispatcher (`agentctl worker`): the background program that delivers messages and notices, runs automations and
applies retention. `loop` gives each of the `jobs` and the `outbox` its turn.
`mail`, `sms` and `webhooks` do the sending.
"""
