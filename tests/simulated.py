"""A microscope's devices, simulated."""

import numpy as np
from pymmcore_plus.experimental.unicore import CameraDevice, StateDevice, UniMMCore, XYStageDevice


class Stage(XYStageDevice):
    """It stops `error` µm from where it is sent, and jams on some of its moves."""

    place, error, jams, moves = (0, 0), 0, (), 0

    def set_position_um(self, x, y):
        self.moves += 1
        if self.moves in self.jams:
            raise RuntimeError("The stage is stuck.")
        self.place = x + self.error, y - self.error

    def get_position_um(self):
        return self.place

    def set_origin_x(self): ...
    def set_origin_y(self): ...
    def set_origin(self): ...
    def home(self): ...
    def stop(self): ...


class Turret(StateDevice):
    position = 0

    def get_state(self):
        return self.position

    def set_state(self, position):
        self.position = position


class Camera(CameraDevice):
    """Over a specimen of 0.5 µm pixels, whose corner is at (100, 200), and whose rows run against y."""

    def __init__(self, specimen, stage, turret):
        super().__init__()
        self.specimen, self.stage, self.turret = np.pad(specimen, 200), stage, turret

    def shape(self):
        return 40, 48

    def dtype(self):
        return np.float32

    def start_sequence(self, n, get_buffer):
        buffer = get_buffer(self.shape(), self.dtype())
        (x, y), zoom = self.stage.place, (1, 2)[self.turret.position]
        top, left = round(2 * (200 - y)) + 200 - 20 * zoom, round(2 * (x - 100)) + 200 - 24 * zoom
        buffer[:] = (
            self.specimen[top : top + 40 * zoom, left : left + 48 * zoom]
            .reshape(40, zoom, 48, zoom)
            .mean(axis=(1, 3))
        )
        yield {}

    def get_exposure(self):
        return 1.0

    def set_exposure(self, exposure): ...


def simulated_core(specimen):
    core, stage, turret = UniMMCore(), Stage(), Turret({0: "20x", 1: "10x"})
    for name, device in (("stage", stage), ("turret", turret), ("camera", Camera(specimen, stage, turret))):
        core.loadPyDevice(name, device)
        core.initializeDevice(name)
    core.setXYStageDevice("stage")
    core.setCameraDevice("camera")
    return core, stage
