declare module 'fs-native-extensions' {
  /** Takes a lock on the whole file, exclusive unless `shared`, and owned by this descriptor. False if another holds it. */
  export function tryLock(fd: number, options?: { shared: boolean }): boolean;
}
