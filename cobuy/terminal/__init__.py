"""Terminal and file output, shared by the commands and the demo."""
