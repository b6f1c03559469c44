"""Routes on any number of axes, against NumPy doing the same to whole arrays."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from txstore._model.grid import Grid
from txstore._model.route import Route, selection, take


@st.composite
def rearrangements(draw):
    """A shape with its chunks, a route that keeps some elements in their order, and the shape that it leads to."""
    axes = []
    for _ in range(draw(st.integers(1, 3))):
        length, chunk = draw(st.integers(1, 7)), draw(st.integers(1, 3))
        if draw(st.booleans()):
            start = draw(st.integers(0, length - 1))
            taken = range(start, draw(st.integers(start + 1, length)))
            put, new_length = range(len(taken)), len(taken)
        else:
            new_length = length + draw(st.sampled_from([0, 1, chunk, 2 * chunk]))
            taken, put = np.arange(length), np.sort(draw(st.permutations(range(new_length)))[:length])
        axes.append((length, chunk, taken, put, new_length))
    shape, chunk_shape, taken, put, new_shape = zip(*axes, strict=True)
    return Grid.regular(shape, chunk_shape), Route(taken, put), new_shape


def masks(data, shape):
    count = int(np.prod(shape))
    return np.reshape(data.draw(st.lists(st.booleans(), min_size=count, max_size=count)), shape)


def crossed(positions):
    return np.ix_(*map(np.asarray, positions))


def chunk(coords, chunk_shape):
    return tuple(slice(at * size, (at + 1) * size) for at, size in zip(coords, chunk_shape, strict=True))


@given(rearrangements())
def test_emptying_and_refilling_the_displaced_chunks_rearranges_an_array(case):
    grid, route, new_shape = case
    room = tuple(max(pair) + 3 for pair in zip(grid.shape, new_shape, strict=True))  # chunks reach past the edge
    before = np.zeros(room, int)
    before[tuple(map(slice, grid.shape))] = np.arange(np.prod(grid.shape)).reshape(grid.shape) + 1
    expected = np.zeros(new_shape, int)
    expected[crossed(route.put)] = before[crossed(route.taken)]

    after, displaced = before.copy(), list(route.displaced(grid))
    for emptied, _ in displaced:
        for coords in itertools.product(*emptied.put):
            after[chunk(coords, grid.chunk_shape)] = 0
    for _, moved in displaced:
        whole = moved.whole_chunks(grid.chunk_shape, new_shape) if moved.size else moved.each_step(False)
        for box, _ in moved.boxes(whole):
            for taken, put, _ in box.in_chunks(grid.chunk_shape).points():
                for source, target in zip(taken.T, put.T, strict=True):
                    after[chunk(target, grid.chunk_shape)] = before[chunk(source, grid.chunk_shape)]
        for box, _ in moved.boxes(~whole) if moved.size else ():
            after[crossed(box.put)] = take(before, selection(box.taken))
    assert after[tuple(map(slice, new_shape))].tolist() == expected.tolist()


@given(rearrangements(), st.data())
def test_boxes_take_each_chosen_step_once(case, data):
    grid, route, new_shape = case
    chosen = masks(data, route.each_step(True).shape)
    values = np.arange(np.prod(grid.shape)).reshape(grid.shape)
    block = values[crossed(route.taken)]
    by_step, by_place = np.zeros(chosen.shape, int), np.zeros(route.steps_in(new_shape), int)
    for box, steps in route.boxes(chosen):
        by_step[steps] += 1
        by_place[box.places] += 1
        assert route.block_of(block, steps).tolist() == values[crossed(box.taken)].tolist()
    assert by_step.tolist() == by_place[route.places].tolist() == chosen.astype(int).tolist()


@given(rearrangements(), st.data())
def test_steps_share_a_chunk_if_they_do_on_every_listed_axis(case, data):
    grid, route, _ = case
    chosen = masks(data, route.each_step(True).shape)

    def slot(step):
        return [route.put[axis][at] // grid.chunk_shape[axis] for axis, at in zip(route.listed, step, strict=False)]

    slots = [slot(step) for step in np.argwhere(chosen)]
    expected = [slot(step) in slots for step in np.ndindex(chosen.shape)]
    assert route.sharing_chunks(chosen, grid.chunk_shape).ravel().tolist() == expected


@given(rearrangements())
def test_single_elements_follow_the_route(case):
    grid, route, _ = case
    coords = np.array(list(np.ndindex(grid.shape)))
    is_taken, places = route.follow(coords)
    expected = dict(zip(itertools.product(*route.taken), itertools.product(*route.put), strict=True))
    assert dict(zip(map(tuple, coords[is_taken]), map(tuple, places), strict=True)) == expected


def test_cuts_follow_a_rectilinear_grid():
    grid = Grid.parse((10,), "rectilinear", {"chunk_shapes": [[1, [2, 2], 5]]})
    assert Route.to([range(2, 9)]).cuts(0, grid).tolist() == [0, 1, 3, 7]
    assert Route.to([np.array([0, 3, 4, 9])]).cuts(0, grid).tolist() == [0, 1, 3, 4]
