"""What tests and scripts share: servers, pictures, made-up lakes and drills."""
