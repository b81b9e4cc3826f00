from nextlook.devices import *  # noqa: F403
