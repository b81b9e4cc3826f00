from nextlook.files import *  # noqa: F403
