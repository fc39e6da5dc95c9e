import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { findInstalled } from '../../packages/testing/src/zookeeper/installed.ts';
import { CHECKOUT } from './command.ts';

// The servers of an ensemble in containers could not reach each other on loopback.
const hasEnsemble = findInstalled(process.env) !== undefined;

export function testShortChaos(title: string, workloads: string[]) {
  test.runIf(hasEnsemble)(title, { timeout: 240_000 }, async () => {
    const args = ['scripts/chaos.js', '--minutes', '0.2', '--seed', '1', '--workloads', ...workloads];
    const { stdout, stderr, code } = await promisify(execFile)(process.execPath, args, {
      cwd: CHECKOUT,
    }).catch((error) => error);
    expect(code, stdout + stderr).toBeUndefined();
    expect(stdout).toMatch(/Healed after [1-9]\d* faults.*Passed/s);
  });
}
