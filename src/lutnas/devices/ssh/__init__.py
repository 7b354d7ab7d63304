"""Linux boards and servers, over SSH."""
