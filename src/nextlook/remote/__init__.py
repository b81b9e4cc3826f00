"""Files on a web server or in a bucket, read by range through obstore."""
