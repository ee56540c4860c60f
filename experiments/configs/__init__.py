"""One file for each table or group of figures."""
