"""From proven wheels to a published release, and the workflows that do it on GitHub."""
