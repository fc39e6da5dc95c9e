import fc from 'fast-check';
import { expect, test } from 'vitest';
import { KeyOrderedTaskQueue } from './task-queue.ts';

const keys = fc.array(fc.option(fc.constantFrom('a', 'b', 'c', 'd'), { nil: undefined }), {
  minLength: 1,
  maxLength: 3,
});

test('a task is ready exactly when no earlier one with a key of its own is unfinished', () => {
  fc.assert(
    fc.property(fc.array(fc.oneof(keys, fc.nat()), { size: 'medium' }), (steps) => {
      const queue = new KeyOrderedTaskQueue();
      const unfinished = [];
      const running = [];
      for (const step of steps) {
        if (Array.isArray(step)) {
          unfinished.push({ keys: step });
          queue.add(
            unfinished.at(-1),
            step.map((key) => ({ key, bytes: 1 })),
          );
        } else if (running.length > 0) {
          const [task] = running.splice(step % running.length, 1);
          unfinished.splice(unfinished.indexOf(task.task), 1);
          queue.finish(task);
        }
        for (let task = queue.start(); task; task = queue.start()) running.push(task);

        const isBlocked = (work, index) =>
          unfinished.slice(0, index).some(({ keys }) => keys.some((key) => key && work.keys.includes(key)));
        expect(unfinished.map((work) => !running.some((task) => task.task === work))).toEqual(
          unfinished.map(isBlocked),
        );
        expect(queue.oldest).toBe(unfinished[0]);
        expect(queue.waitingBytes).toBe(unfinished.filter(isBlocked).flatMap(({ keys }) => keys).length);
      }
    }),
    { seed: 5 },
  );
});
