"""A game in Python moves 5,000 entities a frame. Each is a plug-in object that keeps its state in a script."""

import random

import emberjit as ej

ENTITIES = 5000
FRAME_SECONDS = 1 / 60

BEHAVIOUR = """
local Ball = {}
Ball.__index = Ball

function Ball:update(seconds)
  self.speed = self.speed - world.gravity * seconds
  self.height = self.height + self.speed * seconds
  if self.height < 0 then
    self.height, self.speed = 0, -self.speed * self.spring
    self.resting = self.speed < 1
    play_sound("bounce")
  end
  return self.height
end

function spawn(height, spring)
  return setmetatable({height = height, speed = 0, spring = spring, resting = false}, Ball)
end
"""


class World:
    def __init__(self) -> None:
        self.gravity = 9.8
        self.sounds = 0

    def play_sound(self, name: str) -> None:
        self.sounds += 1


def starting_points() -> list[tuple[float, float]]:
    chance = random.Random(1)
    return [(chance.uniform(0, 12), chance.uniform(0, 0.4)) for _ in range(ENTITIES)]


class Game:
    def __init__(self) -> None:
        self.world = World()
        inputs = {"world": ej.expose(self.world, read=["gravity"]), "play_sound": self.world.play_sound}
        # The limits hold for each call, so one entity's runaway script cannot stall a frame.
        vm = ej.VM(inputs, tables="live", limits=ej.Limits(fuel=10_000, memory=16 << 20))
        vm.run(BEHAVIOUR)
        self.entities: list[ej.Table] = [vm.call("spawn", *point) for point in starting_points()]

    def frame(self) -> list[float]:
        """Updates every entity, and returns where to draw each."""
        return [entity.call("update", FRAME_SECONDS) for entity in self.entities]


def main() -> None:
    game = Game()
    for _ in range(60):
        game.frame()
    resting = sum(entity["resting"] for entity in game.entities)
    print(f"after 60 frames: {len(game.entities)} entities, {game.world.sounds} bounces, {resting} resting")


if __name__ == "__main__":
    main()
