"""Reward functions learned from household load by AIRL, and shifts in the response to heat."""
