"""What phones and boards share: a shell over a link, and Linux behind it."""
