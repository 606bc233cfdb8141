"""The dispatcher (`agentctl worker`): the background program that delivers messages, runs automations and applies
retention. `loop` gives each of the `jobs` its turn, and `mail` and `sms` do the sending.
"""
