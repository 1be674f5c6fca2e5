"""Tables, and the views of the host's arrays that act like them."""
