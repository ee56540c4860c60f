"""Draws what people look at: HTML reports, curves, heat maps and overlays."""
