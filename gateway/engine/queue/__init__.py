"""The queue in front of each agent. `dispatcher.py` gives out the slots, by the rules in the other modules."""
