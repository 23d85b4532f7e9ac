"""The run of a `teach` stage, which takes no step: it runs frozen nets, and fits heads to them.

It leaves the cohort's targets for a student, and the student's own net with a closed-form head.
"""
