"""Turns one image file or array into pixels: decoding, colour and value ranges."""
