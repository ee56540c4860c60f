"""Which images are the same picture: by signatures, and by their pixels."""
