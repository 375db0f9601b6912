"""AWS Inferentia and Trainium: cores, memory and links, and programs to run on them."""
