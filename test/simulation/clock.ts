interface Event {
  atMs: number;
  order: number;
  run: () => void;
}

const isBefore = (a: Event, b: Event) => a.atMs < b.atMs || (a.atMs === b.atMs && a.order < b.order);

/** Simulated time: a heap of events, of which equal times run in the order in which they were set. */
export class Clock {
  nowMs = 0;
  readonly #heap: Event[] = [];
  #order = 0;

  after(delayMs: number, run: () => void) {
    const heap = this.#heap;
    const event = { atMs: this.nowMs + delayMs, order: this.#order++, run };
    let at = heap.length;
    for (; at > 0 && isBefore(event, heap[(at - 1) >> 1]); at = (at - 1) >> 1) heap[at] = heap[(at - 1) >> 1];
    heap[at] = event;
  }

  advance(ms: number) {
    const endMs = this.nowMs + ms;
    while (this.#heap.length > 0 && this.#heap[0].atMs <= endMs) {
      const event = this.#pop();
      this.nowMs = event.atMs;
      event.run();
    }
    this.nowMs = endMs;
  }

  #pop() {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop() as Event;
    let at = 0;
    for (let child = 1; child < heap.length; at = child, child = 2 * at + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1], heap[child])) child++;
      if (!isBefore(heap[child], last)) break;
      heap[at] = heap[child];
    }
    if (heap.length > 0) heap[at] = last;
    return first;
  }
}
