"""Tables: their records, their statistics, their files and the folder that holds them."""
