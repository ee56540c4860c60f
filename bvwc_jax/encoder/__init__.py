"""Channels put together: the encoder, a pytree that can be called."""
