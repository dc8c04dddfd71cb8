# Its argument is a file of lines: the message size, then each contender's Gb/s.
set terminal svg size 640,380 font "sans,13" background "white"
set logscale x 2
set xtics ("64 B" 64, "256 B" 256, "1 KiB" 1024, "4 KiB" 4096, "16 KiB" 16384, "64 KiB" 65536, "256 KiB" 262144, "1 MiB" 1048576)
set xlabel "Message size"
set ylabel "Payload, Gb/s"
set yrange [0:]
set grid
set key left top
set style data linespoints
plot ARG1 using 1:2 title "keyway WRITE" linewidth 2 pointtype 7, \
     ARG1 using 1:3 title "UCX put over TCP" linewidth 2 pointtype 5, \
     ARG1 using 1:4 title "UCX tag over TCP" linewidth 2 pointtype 9
