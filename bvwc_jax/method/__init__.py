"""An encoder and a head put together: pixels to a judgement."""
