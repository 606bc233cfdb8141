"""agentctl check: how a policy file, the policy in force and the application's tables have drifted apart."""
