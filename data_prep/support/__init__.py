"""What both packages stand on: errors, checked options, atomic files, progress bars and fonts."""
