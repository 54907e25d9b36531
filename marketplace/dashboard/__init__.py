"""The market as web pages: served live on loopback, or written to one file as a report."""
