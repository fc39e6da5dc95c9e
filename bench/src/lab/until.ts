import { setTimeout } from 'node:timers/promises';

const POLL_MS = 5;
const LIMIT_MS = 120_000;

export async function until(what: string, isSo: () => boolean | Promise<boolean>): Promise<void> {
  const deadlineMs = performance.now() + LIMIT_MS;
  while (!(await isSo())) {
    if (performance.now() > deadlineMs) throw new Error(`Waited ${LIMIT_MS / 1000} s for ${what}.`);
    await setTimeout(POLL_MS);
  }
}
