"""The commands, one topic a module; `cli` lists them. They import slow or optional packages only when they run."""
