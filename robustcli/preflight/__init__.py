"""Learn how a model behaves on a few real samples, and adapt to it or refuse it.

Every choice follows from the hardware and the model's answers. None follows from a stopwatch,
which would make a gate flaky.
"""
