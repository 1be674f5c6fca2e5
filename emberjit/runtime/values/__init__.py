"""Values on their way between Python and a VM."""
