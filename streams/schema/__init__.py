"""The wire events, the stored order record, and the order line fields that both derive from."""
