-- Asteroids drift and spin on a screen whose edges wrap round.
local WIDTH, HEIGHT, TURN = 640.0, 480.0, 2 * math.pi

local asteroids = {}
for i = 1, 200 do
  asteroids[i] = {
    x = i * 3.1, y = i * 2.3, angle = 0.0,
    vx = (i % 13 - 6) * 0.37, vy = (i % 7 - 3) * 0.41, spin = (i % 5 - 2) * 0.02,
  }
end

local sightings = 0
for _ = 1, 10000 do
  for _, each in ipairs(asteroids) do
    each.x = (each.x + each.vx) % WIDTH
    each.y = (each.y + each.vy) % HEIGHT
    each.angle = (each.angle + each.spin) % TURN
    if each.x < 100 and each.y < 100 then sightings = sightings + 1 end
  end
end
return sightings
