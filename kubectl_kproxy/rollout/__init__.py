"""The rollout, as a pure state machine. It has no thread, clock, socket or sentence in it.

Read it in this order: stages, phases, progress, replacement, verification, pacing, agenda, outcomes, machine.
"""
