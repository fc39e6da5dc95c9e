import { findProgram, searchPath } from '../../packages/testing/src/zookeeper/installed.ts';
import {
  APT_INSTALL,
  installCommand,
  type SystemPackage,
  tryInstall,
} from '../../packages/testing/src/zookeeper/package-manager.ts';

export const QUIET_INSTALL = `env DEBIAN_FRONTEND=noninteractive ${APT_INSTALL}`;

/** A program that some tests need. `folders` are searched before the PATH. Its `source` must start no service. */
export function systemProgram(
  title: string,
  names: string[],
  source: SystemPackage,
  folders = (): string[] => [],
) {
  const find = () => findProgram(names, [...folders(), ...searchPath(process.env)]);
  return {
    /** For the global setup, since two installs cannot run at once. If it fails, only the tests that need it do. */
    async installIfMissing() {
      const command = find() ? undefined : installCommand(process.env, source);
      if (command === undefined) return;
      console.error(`Some tests need ${title}, which is not installed. Running: ${command}`);
      await tryInstall(command, process.env);
    },
    path() {
      const path = find();
      if (path) return path;
      const fix = installCommand(process.env, source) ?? `put ${names[0]} on the PATH`;
      throw new Error(`This test needs ${title}. To install it: ${fix}`);
    },
  };
}
