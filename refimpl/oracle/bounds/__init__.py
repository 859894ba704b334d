"""What a correct backend may give: an interval for each element, from worst-case or statistical bounds."""
