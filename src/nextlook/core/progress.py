from nextlook.progress import *  # noqa: F403
