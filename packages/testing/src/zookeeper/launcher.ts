export const CONFIG_FILE = 'zoo.cfg';

/** These flags favour a quick start and little memory, which matter more to a local server than peak speed. */
export const JVM_FLAGS = ['-Xmx512m', '-XX:+UseSerialGC', '-XX:TieredStopAtLevel=1', '-XX:-UsePerfData'];

export interface RunningServer {
  /** The process id is absent when the server runs in a container. */
  readonly pid?: number;
  /** Resolves to the last part of the server's output when the server has exited. */
  readonly exited: Promise<string>;
  stop(): Promise<void>;
}

/** Starts ZooKeeper servers in one particular way: from an installation, or in Docker. */
export interface Launcher {
  readonly source: 'installed' | 'docker';
  /** The address that the server binds. Inside a container, it is not the loopback address that clients use. */
  readonly bindAddress: string;
  /** Ends a server in `folder` that has outlived its parent. The caller holds the folder's lock. */
  removeOrphan?(folder: string): Promise<void>;
  /** Starts a server in `folder`, which holds its {@link CONFIG_FILE}, to be reached on loopback at `port`. */
  launch(folder: string, port: number): Promise<RunningServer>;
}

/** Returns the environment that makes zkServer open no JMX port and write only to `folder`. */
export function scriptEnvironment(folder: string): Record<string, string> {
  return { JMXDISABLE: 'true', ZOO_LOG_DIR: folder, SERVER_JVMFLAGS: JVM_FLAGS.join(' ') };
}
