"""Where a dataset's files are: in directories, or in archives on a disk or on a web server."""
