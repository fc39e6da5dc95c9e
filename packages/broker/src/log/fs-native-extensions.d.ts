declare module 'fs-native-extensions' {
  /** Takes an exclusive lock on the whole file, owned by this descriptor. False if another holds it. */
  export function tryLock(fd: number): boolean;
}
