"""What is stored: archives of tagged components, their migrations, and the run folder."""
