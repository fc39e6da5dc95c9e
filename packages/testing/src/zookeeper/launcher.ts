export const CONFIG_FILE = 'zoo.cfg';

/** Quick to start and small, which matters more to a local server than its peak speed. */
export const JVM_FLAGS = ['-Xmx512m', '-XX:+UseSerialGC', '-XX:TieredStopAtLevel=1', '-XX:-UsePerfData'];

export interface RunningServer {
  /** Absent when it runs in a container. */
  readonly pid?: number;
  /** Resolves, to the end of its output, when the server has ended. */
  readonly exited: Promise<string>;
  stop(): Promise<void>;
}

/** One way to run a ZooKeeper server. */
export interface Launcher {
  readonly source: 'installed' | 'docker';
  /** What the server binds, as it sees the network. */
  readonly bindAddress: string;
  /** Ends a server in `folder` that has outlived its parent. The caller holds the folder's lock. */
  removeOrphan?(folder: string): Promise<void>;
  /** Starts a server in `folder`, which holds its {@link CONFIG_FILE}, to be reached on loopback at `port`. */
  launch(folder: string, port: number): Promise<RunningServer>;
}

/** The environment in which zkServer starts a server that opens no other port and writes only to `folder`. */
export function scriptEnvironment(folder: string): Record<string, string> {
  return { JMXDISABLE: 'true', ZOO_LOG_DIR: folder, SERVER_JVMFLAGS: JVM_FLAGS.join(' ') };
}
