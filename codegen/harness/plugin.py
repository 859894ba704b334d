"""The plugin's entry point in an editable install of 0.1.0, until that is installed again."""

pytest_plugins = ["pytest_exactop"]
