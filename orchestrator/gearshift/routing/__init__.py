"""The routing of one step: asking the policy, running its route, and recording the outcome."""
