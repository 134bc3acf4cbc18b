"""What both packages stand on: errors, checked options, atomic files and progress bars."""
