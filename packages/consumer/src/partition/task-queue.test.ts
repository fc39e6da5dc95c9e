import fc from 'fast-check';
import { expect, test } from 'vitest';
import { TaskWindow } from './task-queue.ts';

const keys = fc.array(fc.option(fc.constantFrom('a', 'b', 'c', 'd'), { nil: undefined }), {
  minLength: 1,
  maxLength: 3,
});

test('a task is ready exactly when no earlier one with a key of its own is unfinished', () => {
  fc.assert(
    fc.property(fc.array(fc.oneof(keys, fc.nat()), { size: 'medium' }), (steps) => {
      const window = new TaskWindow();
      const unfinished = [];
      const running = [];
      for (const step of steps) {
        if (Array.isArray(step)) {
          unfinished.push({ keys: step });
          window.add(
            unfinished.at(-1),
            step.map((key) => ({ key, bytes: 1 })),
          );
        } else if (running.length > 0) {
          const [task] = running.splice(step % running.length, 1);
          unfinished.splice(unfinished.indexOf(task.work), 1);
          window.finish(task);
        }
        for (let task = window.start(); task; task = window.start()) running.push(task);

        const isBlocked = (work, index) =>
          unfinished.slice(0, index).some(({ keys }) => keys.some((key) => key && work.keys.includes(key)));
        expect(unfinished.map((work) => !running.some((task) => task.work === work))).toEqual(
          unfinished.map(isBlocked),
        );
        expect(window.oldest).toBe(unfinished[0]);
        expect(window.waitingBytes).toBe(unfinished.filter(isBlocked).flatMap(({ keys }) => keys).length);
      }
    }),
    { seed: 5 },
  );
});
