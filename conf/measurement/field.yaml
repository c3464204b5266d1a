# The complex field u.
name: field
