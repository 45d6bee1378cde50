"""What people have said of faces."""
