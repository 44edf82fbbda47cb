"""What a user would write without cytoray. Each function is a whole script: files in, files out."""
