"""What clients and servers share: messages, limits, errors and connections."""
