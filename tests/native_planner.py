"""A scripted player that sees the whole grid and can finish every MiniGrid family."""

import heapq
import random

from scoutrl.envs.native.grid import state as layout
from scoutrl.envs.native.grid.rules import DONE, DROP, FORWARD, LEFT, PICK_UP, RIGHT, TOGGLE
from scoutrl.envs.native.grid.state import BOX, DOOR, EMPTY, KEY, LOCKED, SHUT, TARGET, color_of, kind_of


class Planner:
    """Call `act` with each state in turn. It plays DONE when it finds no way on."""

    def __init__(self, width, height, seed):
        self.size = width * height
        self.width = width
        self.moves = [1, width, -1, -width]
        self.random = random.Random(seed)
        self.script = self.solve()

    def act(self, state):
        self.state = state.tolist()
        self.cells = self.state[layout.CELLS : layout.CELLS + self.size]
        self.here = self.state[layout.Y] * self.width + self.state[layout.X]
        self.carried = self.state[layout.CARRIED]
        return next(self.script, DONE)

    def solve(self):
        goal, main_door = self.state[layout.GOAL_AT], self.state[layout.DOOR_AT]
        if self.cells[main_door] & layout.CLOSED:  # red before blue
            yield from self.approach(main_door)
            yield TOGGLE
        while goal not in (reach := self.routes()) or self.cells[goal] & LOCKED:
            doors = {color_of(self.cells[place]): place for place in reach if self.cells[place] & LOCKED}
            keys = [place for place in reach if self.key_color(self.cells[place]) in doors]
            if self.key_color(self.carried) in doors:
                yield from self.approach(doors[self.key_color(self.carried)])
                yield TOGGLE
            elif not keys:
                return
            elif kind_of(self.cells[keys[0]]) == BOX:
                yield from self.approach(keys[0])
                yield TOGGLE
            else:
                yield from self.fetch(keys[0])
        if self.is_portable(goal):
            yield from self.fetch(goal)
        else:
            yield from self.approach(goal)
            yield TOGGLE if kind_of(self.cells[goal]) == DOOR else FORWARD

    def fetch(self, place):
        yield from self.empty_hands()
        yield from self.approach(place)
        yield PICK_UP

    def empty_hands(self):
        if self.carried != EMPTY:
            spots = [place for place in self.routes(moving_things=False) if self.cells[place] == EMPTY]
            spots = [place for place in spots if place != self.here][:8]
            out_of_the_way = [s for s in spots if all(kind_of(self.cells[s + m]) != DOOR for m in self.moves)]
            # Any spot must be possible: the only tidy one may be the way out of a corner.
            yield from self.approach(self.random.choice(3 * out_of_the_way + spots))
            yield DROP

    def approach(self, place):
        """Come to face `place`, opening doors and carrying off whatever is in the way."""
        while blockers := [step for step in self.path(place)[:-1] if self.is_portable(step)]:
            yield from self.fetch(blockers[0])
            yield from self.empty_hands()
        for step in self.path(place):
            turn = (self.moves.index(step - self.here) - self.state[layout.DIRECTION]) % 4
            yield from [LEFT] if turn == 3 else [RIGHT] * turn
            if step != place:
                yield from [TOGGLE, FORWARD] if self.cells[step] & SHUT else [FORWARD]

    def path(self, place):
        previous, path = self.routes(), []
        while place != self.here:
            path.insert(0, place)
            place = previous[place]
        return path

    def routes(self, moving_things=True):
        """For each cell that can be faced, nearest first, the cell to face it from."""
        previous, queue = {}, [(0, self.here, self.here)]
        while queue:
            cost, place, source = heapq.heappop(queue)
            if place in previous:
                continue
            previous[place] = source
            portable = self.is_portable(place)
            if self.cells[place] & (LOCKED | TARGET | layout.TRAP) or (portable and not moving_things):
                continue
            for neighbour in (place + move for move in self.moves):
                if neighbour not in previous and self.cells[neighbour] != layout.WALL_CELL:
                    heapq.heappush(queue, (cost + (100 if portable else 1), neighbour, place))
        return previous

    def is_portable(self, place):
        return KEY <= kind_of(self.cells[place]) <= BOX

    @staticmethod
    def key_color(cell):
        if cell & layout.HOLDS_KEY:
            return cell >> layout.CONTENT_SHIFT & 7
        return color_of(cell) if kind_of(cell) == KEY else None
